# Australian retail turnover by month.
input:
  path: data/aus_retail.parquet
  keys: [state, industry]
  time: ds
  target: y
  gaps: missing
horizon: 12
output:
  path: out/aus_retail
