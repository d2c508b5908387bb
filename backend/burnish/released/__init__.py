"""The import path of DownloadRequest that the manual has published."""
