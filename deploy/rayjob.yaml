# Not tested. One forecast on a cluster of its own, under the KubeRay operator.
# The secret `lake` holds the store's credentials, such as AWS_ACCESS_KEY_ID.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: chronos-nightly
spec:
  entrypoint: chronos-dist forecast /opt/chronos-dist/conf/nightly.yaml engine.actors=4 engine.gpus_per_actor=1
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # a retry takes up the finished shards
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: chronos-dist
              envFrom: [{secretRef: {name: lake}}]
              resources: {limits: {cpu: 2, memory: 8Gi}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: chronos-dist
                envFrom: [{secretRef: {name: lake}}]
                resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
