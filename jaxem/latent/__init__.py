"""How rows are assigned to components: mixing weights, subjects and known labels."""
