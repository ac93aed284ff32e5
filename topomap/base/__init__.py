"""What every other layer needs: errors, limits, immutable values and safe files."""
