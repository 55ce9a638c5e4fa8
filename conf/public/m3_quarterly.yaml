# A competition set whose series end on different dates.
input:
  path: data/m3_quarterly.parquet
  keys: [unique_id]
  time: ds
  target: y
origin: per_series
horizon: 8
output:
  path: out/m3_quarterly
