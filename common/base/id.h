/* Lease ids, boot ids and our own tokens are 128 random bits in hexadecimal. */
#ifndef COMMON_BASE_ID_H
#define COMMON_BASE_ID_H

#define ID_LENGTH 32

struct id {
    char text[ID_LENGTH + 1];
};

#endif
