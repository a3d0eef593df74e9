openapi: 3.1.0
info:
  title: agenthost
  description: >-
    The Responses API under `/v1/` runs agents for end users, and is also served without that prefix.
    The operator API under `/ops/v1/` governs one tenant, and needs a key from
    `agenthost keys create --operator`.
tags:
  - {name: Responses, description: Turns of an agent}
  - {name: Conversations, description: Sessions that keep their own history}
  - {name: Models, description: The registered agents}
  - {name: "Operator: users", description: "Export, erasure, holds and suspension"}
  - {name: "Operator: tenant", description: "Policy, limits and erasure of the key's tenant"}
  - {name: "Operator: audit", description: The audit log}
# Local mode and a trusted gateway need no credential, and a token names its own user.
security: [{ApiKey: [], UserId: []}, {ApiKey: []}, {UserId: []}, {}]
paths: {}
components:
  securitySchemes:
    ApiKey: {type: http, scheme: bearer, description: "The tenant's API key, or the end user's JWT."}
    UserId: {type: apiKey, in: header, name: x-agent-user-id, description: The end user.}
    OperatorKey: {type: http, scheme: bearer, description: An operator key. It is bound to one tenant.}
  parameters:
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
    After: {name: after, in: query, description: The `last_id` of the page before., schema: {type: string}}
  responses:
    Error:
      description: A refusal. `code` names the cause. A 429 or 503 comes with `Retry-After`.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [message, type, param, code]
                properties:
                  message: {type: string}
                  type: {type: string}
                  param: {type: [string, "null"]}
                  code: {type: string}
  schemas:
    Page:
      type: object
      required: [object, data, first_id, last_id, has_more]
      properties:
        object: {const: list}
        first_id: {type: [string, integer, "null"]}
        last_id: {type: [string, integer, "null"]}
        has_more: {type: boolean}
