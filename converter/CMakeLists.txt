# Filled with the importers.
