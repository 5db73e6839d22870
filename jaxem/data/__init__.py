"""From user input to encoded arrays."""
