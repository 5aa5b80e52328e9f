"""OpenVX through ctypes, with the extensions of Vivante's NPU driver."""
