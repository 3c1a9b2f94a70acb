"""Draw sample-report.pdf: five slides about a company that does not exist. Needs reportlab."""

import io
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from PIL import Image, ImageFilter
from reportlab.lib.colors import HexColor, white
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

WIDTH = 720
HEIGHT = 540
NAVY = HexColor("#14304a")
TEAL = HexColor("#0f8b8d")
AMBER = HexColor("#f0a030")
MIST = HexColor("#eaf1f4")


def write(pdf: Canvas, x: float, y: float, text: str, size: int = 24, colour=NAVY, font="Helvetica") -> None:
    pdf.setFillColor(colour)
    pdf.setFont(font, size)
    pdf.drawString(x, y, text)


def box(pdf: Canvas, x: float, y: float, width: float, height: float, colour) -> None:
    pdf.setFillColor(colour)
    pdf.rect(x, y, width, height, stroke=0, fill=1)


def heading(pdf: Canvas, title: str) -> None:
    write(pdf, 56, 462, title, 34, font="Helvetica-Bold")
    box(pdf, 56, 442, 72, 5, AMBER)


def cover(pdf: Canvas) -> None:
    box(pdf, 0, 0, WIDTH, HEIGHT, NAVY)
    for at, height in enumerate((40, 70, 55, 100, 130, 165)):
        box(pdf, 372 + 52 * at, 0, 36, height, AMBER if at == 5 else TEAL)
    write(pdf, 56, 350, "Northwind Ferries", 54, white, "Helvetica-Bold")
    write(pdf, 56, 296, "Annual review for shareholders", 28, MIST)


def chart(pdf: Canvas) -> None:
    heading(pdf, "Revenue by region")
    write(pdf, 56, 400, "Third quarter, millions of euros", 22)
    for at, (region, value) in enumerate((("North", 42), ("Islands", 31), ("South", 24), ("West", 13))):
        y = 305 - 76 * at
        write(pdf, 56, y + 16, region)
        box(pdf, 160, y, 10.5 * value, 50, TEAL if at else AMBER)
        write(pdf, 172 + 10.5 * value, y + 16, str(value), font="Helvetica-Bold")


def table(pdf: Canvas) -> None:
    heading(pdf, "Fleet capacity and fuel")
    rows = (
        ("Vessel", "Passengers", "Fuel"),
        ("Aurora", "820", "Battery"),
        ("Petrel", "640", "Diesel"),
        ("Skylark", "410", "Hydrogen"),
        ("Tern", "180", "Battery"),
    )
    for at, row in enumerate(rows):
        y = 340 - 64 * at
        stripe = white if at % 2 else MIST
        box(pdf, 56, y, 608, 64, stripe if at else NAVY)
        for x, cell in zip((76, 270, 490), row, strict=True):
            write(pdf, x, y + 23, cell, 24, NAVY if at else white, "Helvetica" if at else "Helvetica-Bold")


def scan(pdf: Canvas) -> None:
    """A notice as a picture, so that the page has no text layer."""
    buffer = io.BytesIO()
    notice = Canvas(buffer, (WIDTH, HEIGHT))
    write(notice, 70, 440, "WAREHOUSE NOTICE", 38, font="Times-Bold")
    box(notice, 70, 420, 570, 2, NAVY)
    lines = (
        "The warehouse door code is 7391.",
        "Lock the door after every delivery.",
        "Report lost keys to the guard.",
    )
    for at, line in enumerate(lines):
        write(notice, 70, 340 - 66 * at, line, 32, font="Times-Roman")
    write(notice, 420, 90, "M. Okafor", 30, font="Times-Italic")
    notice.save()
    page = pdfium.PdfDocument(buffer.getvalue())[0].render(scale=1.6).to_pil().convert("L")
    page = page.rotate(0.8, Image.Resampling.BICUBIC, fillcolor=255).filter(ImageFilter.GaussianBlur(0.6))
    grain = np.random.default_rng(0).normal(0, 4, page.size[::-1])
    jpeg = io.BytesIO()
    Image.fromarray((np.asarray(page) * 0.93 + grain).clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=55)
    pdf.drawImage(ImageReader(jpeg), 0, 0, WIDTH, HEIGHT)


def plans(pdf: Canvas) -> None:
    heading(pdf, "Hiring and training plans")
    steps = (
        ("Spring", "Hire twelve engineers"),
        ("Summer", "Open the crew academy"),
        ("Autumn", "Train forty apprentices"),
    )
    box(pdf, 79, 140, 4, 210, MIST)
    for at, (season, step) in enumerate(steps):
        y = 350 - 105 * at
        pdf.setFillColor(TEAL)
        pdf.circle(81, y, 14, stroke=0, fill=1)
        write(pdf, 120, y - 9, season, 26, TEAL, "Helvetica-Bold")
        write(pdf, 260, y - 9, step, 26)


def main() -> None:
    pdf = Canvas(str(Path(__file__).with_name("sample-report.pdf")), (WIDTH, HEIGHT), invariant=True)
    pdf.setTitle("Northwind Ferries annual review")
    for slide in (cover, chart, table, scan, plans):
        slide(pdf)
        pdf.showPage()
    pdf.save()


if __name__ == "__main__":
    main()
