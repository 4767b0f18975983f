"""One file for each family of backbones.

Checking params imports them all and must stay quick, so each imports Paddle only as it builds.
"""
