people:
  editor: {addresses: {console: editor}}
