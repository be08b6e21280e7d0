"""The made-up work that the demo's agents do."""

from typing import NamedTuple


class Task(NamedTuple):
    """An agent is asked to `request`, finds `cause`, and replaces `before` with `after` in `path`."""

    name: str
    repo: str
    request: str
    cause: str
    path: str
    symbol: str
    before: str
    after: str

    @property
    def remote(self) -> str:
        return f"https://git.example.com/acme/{self.repo}.git"

    @property
    def test_path(self) -> str:
        return f"tests/test_{self.path.rpartition('/')[2]}"


TASKS = (
    Task(
        "fix-double-charge",
        "checkout",
        "Stop charging twice when the payment gateway times out",
        "each retry makes a new idempotency key, so the gateway sees a second charge",
        "checkout/payments.py",
        "charge",
        "def charge(order):\n    for attempt in range(3):\n        key = uuid4()\n"
        "        if reply := gateway.post(order, key):\n            return reply\n",
        'def charge(order):\n    key = f"order-{order.id}"\n    for attempt in range(3):\n'
        "        if reply := gateway.post(order, key):\n            return reply\n"
        "        sleep(2**attempt)\n    raise GatewayTimeout(order.id)\n",
    ),
    Task(
        "speed-up-orders",
        "checkout",
        "Make the order history page load in under a second",
        "the page runs one query for each order's lines",
        "checkout/history.py",
        "recent_orders",
        "def recent_orders(customer):\n    return list(customer.orders.all())\n",
        "def recent_orders(customer, limit=50):\n    orders = customer.orders.prefetch_related('lines')\n"
        "    return list(orders.order_by('-placed_at')[:limit])\n",
    ),
    Task(
        "deflake-scheduler",
        "dispatch",
        "Find out why the scheduler test fails around midnight, and fix it",
        "the due date is computed in local time but compared in UTC",
        "dispatch/scheduler.py",
        "next_window",
        "def next_window(depot):\n    return datetime.now() + depot.lead_time\n",
        "def next_window(depot, clock=utc_now):\n    local = clock().astimezone(depot.zone)\n"
        "    return (local + depot.lead_time).astimezone(UTC)\n",
    ),
    Task(
        "rotate-webhooks",
        "gateway",
        "Let webhook secrets be rotated without dropping deliveries",
        "only the newest secret is tried, so deliveries in flight fail during a rotation",
        "gateway/webhooks.py",
        "verify",
        "def verify(body, signature):\n    return sign(body, SECRET) == signature\n",
        "def verify(body, signature):\n    return any(\n"
        "        compare_digest(sign(body, secret), signature)\n"
        "        for secret in active_secrets()\n    )\n",
    ),
    Task(
        "stream-exports",
        "ledger",
        "Export a year of entries without running out of memory",
        "the whole export is built as one string before it is sent",
        "ledger/export.py",
        "export_csv",
        "def export_csv(account):\n    return ''.join(map(as_row, account.entries.all()))\n",
        "def export_csv(account):\n    for entry in account.entries.iterator(chunk_size=2000):\n"
        "        yield as_row(entry)\n",
    ),
)
