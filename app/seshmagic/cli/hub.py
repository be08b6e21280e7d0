"""The options that name a hub, and the way from them to a client."""

from typing import TYPE_CHECKING, Any

import click

from seshmagic.cli.options import Decorator, together
from seshmagic.client.login import Login, resolve_login

if TYPE_CHECKING:
    from seshmagic.client.hub import HubClient

# A person is waiting, so give up on a hub that is down sooner than a background sender would.
_ATTEMPTS = 3


def _kept_option(flag: str, **settings: Any) -> Decorator:
    """Its value goes to `hub_flags`, and not to the command's function."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        context.meta.setdefault(__name__, {})[option.name] = value

    return click.option(flag, expose_value=False, callback=keep, **settings)


token_options = together(
    _kept_option("--token", metavar="TOKEN", help="Default: SESHMAGIC_TOKEN, then the login."),
    _kept_option("--allow-http", is_flag=True, help="Allow plain HTTP to another machine."),
)
hub_options = together(
    _kept_option("--url", metavar="URL", help="The hub. Default: SESHMAGIC_URL, then the login."),
    token_options,
)


def hub_flags() -> dict[str, Any]:
    """The `url`, `token` and `allow_http` of the running command, as `resolve_login` takes them."""
    return dict(click.get_current_context().meta[__name__])


def chosen_login(*, reading: bool = True) -> Login:
    """What the flags, the environment or the saved login name."""
    return resolve_login(**hub_flags(), reading=reading)


def connect(login: Login | None = None, *, reading: bool = True) -> "HubClient":
    from seshmagic.client.hub import HubClient

    return HubClient(login or chosen_login(reading=reading), attempts=_ATTEMPTS)
