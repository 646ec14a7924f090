"""GOT-OCR 2."""

from enabler_utils.families.traits import Family

FAMILY = Family("got_ocr2", port="got_ocr2")
