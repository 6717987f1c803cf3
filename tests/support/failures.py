"""A failure with every part that can be shown."""

import logging

from rerun_ledger import Flow


def fail_to_pack(ledger, sku):
    """Leaves the execution "parcel-1" failed at the second item of a loop."""
    flow = Flow("parcels")

    @flow.step(for_each=lambda ctx: ["tea", ctx.input])
    def pack(ctx):
        logging.getLogger("shop").warning("looking for %s", ctx.item)
        try:
            return {"tea": 1}[ctx.item]
        except KeyError as error:
            raise RuntimeError("cannot pack") from error

    ledger.register(flow)
    ledger.start("parcels", sku, id="parcel-1")
    ledger.drain()
