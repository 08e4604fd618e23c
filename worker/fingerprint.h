/* The code that this process has loaded, as worker_note_code() was told it. */
#ifndef WORKER_FINGERPRINT_H
#define WORKER_FINGERPRINT_H

/* Empty if nothing was noted. */
const char *code_fingerprint(void);
/* Tells the farm the files, and that the template is ready. */
void fingerprint_report(void);

#endif
