"""The operators of Vivante NPUs, fitted to the outputs of the vendor's emulator. See docs/vivante.md."""
