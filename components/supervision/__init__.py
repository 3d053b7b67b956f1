"""What chain training needs: lattices, the phone language model, numerators and the denominator."""
