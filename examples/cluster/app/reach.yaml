people:
  editor: {addresses: {console: editor}}
policy:
  storms: off # Every run gets its own line, where by default a burst becomes one digest.
