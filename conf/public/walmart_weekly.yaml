# Walmart's weekly sales by department. Discontinued series are skipped as stale.
input:
  path: data/walmart_weekly.parquet
  keys: [store, dept]
  time: ds
  target: y
  gaps: missing
horizon: 13
output:
  path: out/walmart_weekly
