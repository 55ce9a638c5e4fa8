# A competition set whose series end on different dates.
input:
  path: data/m3_monthly.parquet
  keys: [unique_id]
  time: ds
  target: y
origin: per_series
horizon: 18
output:
  path: out/m3_monthly
