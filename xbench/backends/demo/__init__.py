"""The harness's side of the demo contract: docs/demos.md."""
