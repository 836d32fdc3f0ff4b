"""One module for each public function that does a job."""
