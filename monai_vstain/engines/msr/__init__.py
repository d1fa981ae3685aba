"""MSR: enlarging low-magnification scans."""
