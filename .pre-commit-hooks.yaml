- id: toolgen-validate
  name: Validate tool-use data and recipes
  description: Runs `toolgen-kit validate` on the paths in `args`. It installs no torch.
  language: python
  entry: toolgen-kit validate
  args: [data]
  # A change to one file can break another, so the paths are checked whole.
  pass_filenames: false
  files: \.(jsonl?|parquet|txt|ya?ml)(\.gz)?$
