package api

// TokenJWTFile is the type of an IAMToken that code in the sandbox can also read, from a file.
const TokenJWTFile = "JWT-FILE"
