"""What `sync` and `push` say alike."""

WENT_BACK = (
    "the hub went back in time, as after a restore, and may have lost what it acknowledged: "
    "run 'seshmagic {command} --resend'"
)
