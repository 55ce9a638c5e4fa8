# Chronos-T5 base from scratch, as in the paper: TSMixup of real series and KernelSynth, 9 to 1.
# First: chronos-dist synth s3://lake/synthetic --series 1000000
input: {path: "s3://lake/synthetic", keys: [series], time: date, target: value, signed: true}
horizon: 64
model: {context: 512}
engine: {actors: 8, gpus_per_actor: 1}
train:
  scratch: {size: t5-base}
  steps: 200000
  batch_size: 256
  validate_every: 2000
  patience: 100
  weight: 1
  corpora:
    - input: {path: "s3://lake/sales", keys: [store, item], time: date, target: units, gaps: zero}
      weight: 9
      mixup: true
output: {path: "s3://lake/pretraining"}
