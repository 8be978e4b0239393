"""The logins that obstore does not read by itself, from the clouds' own libraries."""

import contextlib
import importlib
import json
import os
from datetime import UTC, datetime, timedelta
from typing import Any

from graphkey._remote.errors import ClientError

NO_AWS_KEYS = (
    "it found no AWS credentials in the environment or from a role. "
    "For profiles and SSO, install botocore"
)
# botocore renews its credentials at least ten minutes before they end.
_AWS_LIFETIME = timedelta(minutes=9)
_AWS_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
}
_GOOGLES_FILE = "~/.config/gcloud/application_default_credentials.json"
_READ_BY_OBSTORE = (None, "service_account", "authorized_user")


def library_for(scheme: str) -> Any:
    """The module that has this machine's login, or None if obstore needs none."""
    if scheme == "s3" and _has_an_aws_profile():
        with contextlib.suppress(ImportError):  # obstore may still find a role
            return importlib.import_module("botocore.session")
    if scheme == "gs" and (kind := _kind_of_googles()) not in _READ_BY_OBSTORE:
        try:
            importlib.import_module("google.auth.transport.requests")
        except ImportError:
            reason = f"its credentials are of the type {kind}. Install google-auth[requests]"
            raise ClientError("unreachable", reason) from None
        return importlib.import_module("google.auth")
    return None


def options_for(scheme: str) -> dict[str, Any]:
    """What obstore takes to log in that way."""
    if (library := library_for(scheme)) is None:
        return {}
    try:
        return _of_aws(library) if scheme == "s3" else _of_google(library)
    except Exception as error:  # whose text may quote a secret
        raise ClientError("unreachable", f"its login failed with {type(error).__name__}") from None


def _has_an_aws_profile() -> bool:
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        return False
    files = (os.environ.get(variable, usual) for variable, usual in _AWS_FILES.items())
    return "AWS_PROFILE" in os.environ or any(map(os.path.isfile, map(os.path.expanduser, files)))


def _of_aws(library: Any) -> dict[str, Any]:
    session = library.get_session()
    if (credentials := session.get_credentials()) is None:
        return {}

    def provide() -> dict[str, Any]:
        frozen = credentials.get_frozen_credentials()
        return {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "token": frozen.token,
            "expires_at": datetime.now(UTC) + _AWS_LIFETIME,
        }

    provide()  # so that an expired login is told as such
    options: dict[str, Any] = {"credential_provider": provide}
    profile = session.get_scoped_config()
    if "region" in profile and not {"AWS_REGION", "AWS_DEFAULT_REGION"} & os.environ.keys():
        options["region"] = profile["region"]
    if "endpoint_url" in profile and not {"AWS_ENDPOINT_URL", "AWS_ENDPOINT"} & os.environ.keys():
        options["endpoint"] = profile["endpoint_url"]
    return options


def _googles_file() -> str:
    return os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or os.path.expanduser(_GOOGLES_FILE)


def _kind_of_googles() -> str | None:
    try:
        with open(_googles_file(), "rb") as file:
            return str(json.load(file)["type"])
    except (OSError, ValueError, LookupError, TypeError):  # obstore says what is wrong with it
        return None


def _of_google(library: Any) -> dict[str, Any]:
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    request = library.transport.requests.Request()
    # With scopes, it would also ask a server for the project's name.
    unscoped, _ = library.load_credentials_from_file(_googles_file())
    credentials = library.credentials.with_scopes_if_required(unscoped, scopes)

    def provide() -> dict[str, Any]:
        if not credentials.valid:
            credentials.refresh(request)
        return {"token": credentials.token, "expires_at": credentials.expiry.replace(tzinfo=UTC)}

    provide()
    return {"credential_provider": provide}
