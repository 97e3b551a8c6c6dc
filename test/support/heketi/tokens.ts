// Written without the JWT library that the product signs with, so that the two cannot share a mistake.
import { createHash, createHmac } from "node:crypto";
import { refuse } from "./replies.ts";

const IAT_LEEWAY_SECONDS = 120;
const invalid = (why) => refuse(401, `Invalid JWT token: ${why}`);

export function claimsOf(authorization) {
  try {
    return JSON.parse(Buffer.from(authorization.split(".")[1], "base64url").toString());
  } catch {
    return undefined;
  }
}

function goDuration(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return `${hours ? `${hours}h` : ""}${hours || minutes ? `${minutes}m` : ""}${seconds % 60}s`;
}

export function authenticate({ method, path, authorization }, keys, nowMs) {
  if (!authorization) refuse(401, "Required authorization token not found");
  const [scheme, token, ...rest] = authorization.split(" ");
  if (scheme.toLowerCase() !== "bearer" || !token || rest.length > 0) {
    refuse(400, "Authorization header format must be Bearer {token}");
  }
  const segments = token.split(".");
  if (segments.length !== 3) invalid("token contains an invalid number of segments");
  const claims = claimsOf(token) ?? invalid("illegal base64 data at input byte 0");
  const fractional = ["iat", "exp"].find((name) => !Number.isInteger(claims[name] ?? 0));
  if (fractional) {
    invalid(
      `json: cannot unmarshal number ${claims[fractional]} into Go struct field HeketiJwtClaims.StandardClaims.${fractional} of type int64`,
    );
  }
  if (!claims.iss) invalid("Token missing iss claim");
  if (!Object.hasOwn(keys, claims.iss)) invalid("Unknown user");
  if (
    createHmac("sha256", keys[claims.iss]).update(`${segments[0]}.${segments[1]}`).digest("base64url") !== segments[2]
  ) {
    invalid("signature is invalid (client and server secrets may not match)");
  }
  const now = Math.floor(nowMs / 1000);
  if (now > (claims.exp ?? 0)) invalid(`Token is expired by ${goDuration(now - (claims.exp ?? 0))}`);
  if (claims.iat > now + IAT_LEEWAY_SECONDS) invalid("Token used before issued (client and server clocks may differ)");
  if (claims.nbf > now) invalid("token is not valid yet");
  if (claims.qsh !== createHash("sha256").update(`${method}&${path}`).digest("hex")) {
    refuse(401, "Invalid qsh claim in token");
  }
  if (claims.iss === "user" && !(method === "POST" && path === "/volumes"))
    refuse(401, "Administrator access required");
}
