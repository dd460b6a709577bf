# The ready-made model mouse-atlas. It learns from the same studies as human-atlas, and reads the genes of the mouse.
extends: train-human-atlas
model: mouse-atlas
settings: {species: mouse}
about:
  summary: The types and subtypes of the whole mouse body, from human and mouse studies
