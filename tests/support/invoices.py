"""Generated invoices, and a scripted model that reads them."""

import io
import json
import random
import re
from datetime import date, timedelta

from reportlab.pdfgen.canvas import Canvas

from tests.support.llm import chunk, events

FIELDS = {"number": "The invoice's number", "vendor": "Who sent it", "date": "When", "total": "The amount due"}
_VENDORS = ["Tarn Haulage Ltd", "Pellow & Daughters", "Søndergaard Marine", "Kite Street Bakery", "Orrin 24 GmbH"]


def values_of(seed):
    choices = random.Random(seed)
    return {
        "number": f"INV-{choices.randrange(2020, 2026)}-{choices.randrange(10_000):04}",
        "vendor": choices.choice(_VENDORS),
        "date": str(date(2024, 1, 1) + timedelta(choices.randrange(600))),
        "total": choices.randrange(1000, 9_000_000) / 100,
    }


def invoice(seed):
    """Its total is on its second page. Amounts and dates are printed in several ways."""
    values = values_of(seed)
    day = date.fromisoformat(values["date"]).strftime(["%d %B %Y", "%b %d, %Y", "%d.%m.%y", "%Y-%m-%d"][seed % 4])
    amount = f"{values['total']:,.2f}"
    amount = f"{amount.translate(str.maketrans(',.', '.,'))} EUR" if seed % 3 == 0 else f"${amount}"
    pages = [[values["vendor"], f"Invoice {values['number']}", f"Issued {day}"], ["Payable at once", f"Total {amount}"]]

    file = io.BytesIO()
    canvas = Canvas(file, (300, 200), invariant=True)
    for lines in pages:
        for at, line in enumerate(lines):
            canvas.drawString(20, 170 - 24 * at, line)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def add_invoices(index, count):
    index.add([(f"{seed:03}.pdf", invoice(seed)) for seed in range(count)]).raise_for_failures()


def reply_for(seed):
    return {name: {"value": value, "page": 1 + (name == "total")} for name, value in values_of(seed).items()}


def script(llm, reply=reply_for):
    """Have the server answer each request by its invoice. `reply` gives the JSON, or a function of the handler."""

    def answer(handler):
        given = reply(int(re.search(r"\[1\] (\d+)\.pdf", json.dumps(handler.body))[1]))
        return (given if callable(given) else events(chunk({"content": json.dumps(given)}, "stop"), "[DONE]"))(handler)

    llm.script = [answer] * 2000
