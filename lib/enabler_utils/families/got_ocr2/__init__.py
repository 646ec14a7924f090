"""GOT-OCR 2."""

from enabler_utils.models.traits import Family

FAMILY = Family("got_ocr2", port="got_ocr2")
