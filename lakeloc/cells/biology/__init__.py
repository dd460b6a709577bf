"""What lakeloc knows of genes, species and orthologs."""
