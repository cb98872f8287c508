"""What the commands print for people: one module for each command, over `terminal`.

A function named `show_...` prints. One named for a noun returns text or spans.
"""
