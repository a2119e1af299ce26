"""Interfaces of other libraries, as thin layers over rlkit."""
