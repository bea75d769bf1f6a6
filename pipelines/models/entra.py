"""Microsoft Entra tokens for an Azure endpoint whose key is the word `entra-id`.

The word is paired with a URL as any key is. An option of the batch would instead let whoever
submits one send the worker's token to a URL of their own.
"""

import threading
from collections.abc import Callable
from functools import cache

from reflexq.pipelines.errors import Blocked, Unavailable

KEY = "entra-id"

_SCOPE = "https://cognitiveservices.azure.com/.default"
# By name, since azure-identity is an extra.
_NETWORK_ERRORS = ("ServiceRequestError", "ServiceResponseError")

_renewing = threading.Lock()


def token() -> str:
    """azure-identity keeps the token, and renews it before it expires."""
    try:
        with _renewing:  # Otherwise each thread would fetch its own token.
            return _provider()()
    except ImportError:
        raise Blocked("Entra tokens need `pip install 'reflexq[azure]'` on the workers.") from None
    except Exception as error:
        if isinstance(error, OSError) or type(error).__name__ in _NETWORK_ERRORS:
            raise Unavailable(f"Entra cannot be reached ({type(error).__name__}).") from None
        raise Blocked(
            f"A worker got no Entra token ({type(error).__name__}). Sign it in to Azure, as with "
            "`az login` or a managed identity, and resume."
        ) from None


@cache
def _provider() -> Callable[[], str]:
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    provider: Callable[[], str] = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
    return provider
