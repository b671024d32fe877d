# Adult without a generator: every candidate atom is counted for every row.
data:
  source: adult
model:
  selector: search
out: runs/adult_search
