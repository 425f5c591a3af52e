"""Problems that users write themselves: energies, their moves and their constraints."""
