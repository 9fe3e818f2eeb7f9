"""The standard scenarios: sweep files under `v<version>/<environment>/`, and their table.

A released version never changes. To change an environment's scenarios, add its directory to the
next version. An environment that a version leaves out keeps its earlier scenarios.
"""
