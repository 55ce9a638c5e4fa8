# LaT-PFN at the paper's size: width 512, 3 + 3 layers, and episodes of 12 + 4 series with 180 + 60 periods.
# The paper's model trained for 24 hours on one A10G. The heads, feed-forward width and schedule are not from the paper.
input: {path: "s3://lake/sales", keys: [store, item], time: date, target: units, gaps: zero, static: [dept]}
horizon: 60
engine: {actors: 1, gpus_per_actor: 1}
train:
  name: launches
  scratch: {size: lat-pfn-paper}
  steps: 200000
  batch_size: 32
  learning_rate: 0.0005
  warmup: 2000
  validate_every: 2000
  patience: 100
output: {path: "s3://lake/demand"}
