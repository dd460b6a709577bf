"""How cell types are related: the Cell Ontology, the tree of a model's types, lineages and tissues."""
