# Monthly sales of car parts, mostly zeros.
input:
  path: data/car_parts.parquet
  keys: [unique_id]
  time: ds
  target: y
horizon: 12
output:
  path: out/car_parts
