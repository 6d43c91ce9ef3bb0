"""Which of FFmpeg's errors say nothing about the file, and so must never become its rejection."""

import errno

import av

# Too little memory, or too many threads or open files. EIO is not among them: demuxers give it for a truncated file.
_SHORTAGES = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)


def is_the_machines(error: av.FFmpegError) -> bool:
    return error.errno in _SHORTAGES
