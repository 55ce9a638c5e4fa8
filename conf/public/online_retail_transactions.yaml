# Invoice lines, summed by day. The shop takes no orders on Saturdays.
input:
  path: data/online_retail_transactions.parquet
  keys: [stock_code]
  time: ds
  target: y
  freq: D
  aggregate: sum
  gaps: zero
  open: [mon, tue, wed, thu, fri, sun]
horizon: 28
output:
  path: out/online_retail_transactions
