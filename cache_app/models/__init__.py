from cache_app.models.access import Credential, Installation, IssuedId, Project, ProxyKey
from cache_app.models.entries import Purge, StoredEntry
from cache_app.models.rules import Rule
from cache_app.models.upstreams import Upstream

__all__ = ["Credential", "Installation", "IssuedId", "Project", "ProxyKey", "Purge", "Rule", "StoredEntry", "Upstream"]
