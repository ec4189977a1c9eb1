# SPDX-License-Identifier: MIT
"""The names of a hub's accounts."""

import hashlib


def hub_name(person):
    """The account that The Littlest JupyterHub makes for somebody who signs in as `person`."""
    whole = f"jupyter-{person.lower()}"
    digest = hashlib.sha256(whole.encode()).hexdigest()
    return whole if len(whole) < 26 else f"{whole[:26]}-{digest[:5]}"
