# The embedded Adult data on the SELOR authors' split. docs/settings.md lists every key.
data:
  source: adult
model:
  selector: generator
  max_length: 4
out: runs/adult
