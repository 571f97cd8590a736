"""The cases, in the families that replay_test.cpp replays.

Each `instead=` and `only_we_refuse` is a deliberate difference from PyTorch, and says which.
"""
