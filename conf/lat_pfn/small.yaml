# A LaT-PFN that trains on a CPU. It learns from its synthetic prior; the launches in the input are used only for validation.
# Then: chronos-dist forecast JOB.yaml new_items.model=registry:launches
input: {path: sales, keys: [store, item], time: date, target: units, gaps: zero, static: [dept]}
horizon: 28
train:
  name: launches
  scratch: {size: lat-pfn-small}
  steps: 10000
  batch_size: 16
  warmup: 50
  validate_every: 500
output: {path: demand}
