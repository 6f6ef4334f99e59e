# Filled with the skiff command.
