"""`python -m kthulu.api.openapi` prints the OpenAPI document, and starts nothing."""

import json

from kthulu.api.app import document

if __name__ == "__main__":
    print(json.dumps(document(), indent=2))
