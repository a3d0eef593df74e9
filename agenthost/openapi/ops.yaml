# What operations share, to be merged into them. Only `paths` and `components` are published.
fragments:
  - &users {tags: ["Operator: users"], security: &key [{OperatorKey: []}]}
  - &tenant {tags: ["Operator: tenant"], security: *key}
  - &audit {tags: ["Operator: audit"], security: *key}
  - &error {$ref: "#/components/responses/Error"}
  - &page {$ref: "#/components/schemas/Page"}
  - &limit {$ref: "#/components/parameters/Limit"}
  - &user {name: user_id, in: path, required: true, description: Percent-encoded., schema: {type: string}, example: alice}
  - &after {name: after, in: query, description: The `last_id` of the page before., schema: {type: integer, minimum: 0}}
  - &reason {name: reason, in: query, description: For the audit log., schema: {type: string, maxLength: 1000}}
  - &needed_reason {<<: *reason, required: true, example: Ticket 4411}
  - &by_action {name: action, in: query, description: "Only this action, such as `export`.", schema: {type: string}}
  - &by_user {name: user, in: query, description: Only entries about this user., schema: {type: string}}
  - &time {type: string, format: date-time}
  - &maybe_time {type: [string, "null"], format: date-time}
  - &a_limit {type: [integer, "null"], minimum: 1, maximum: 9007199254740991}
  - &receipt {application/json: {schema: {$ref: "#/components/schemas/Erasure"}}}
  - &erased
    "200": {description: It is erased., content: *receipt}
    "202": {description: It is out of reach and not all destroyed yet. Pruning finishes it., content: *receipt}
    "409": {<<: *error, description: "`legal_hold`: a hold blocks the erasure."}
    default: *error
  - &hold
    "200": {description: The hold., content: {application/json: {schema: {$ref: "#/components/schemas/Hold"}}}}
    default: *error
  - &suspension
    "200": {description: The suspension., content: {application/json: {schema: {$ref: "#/components/schemas/Suspension"}}}}
    default: *error
  - &policy
    "200": {description: The whole policy., content: {application/json: {schema: {$ref: "#/components/schemas/Policy"}}}}
    default: *error

paths:
  /ops/v1/users:
    get:
      <<: *users
      operationId: listUsers
      summary: List users by id
      parameters:
        - *limit
        - $ref: "#/components/parameters/After"
        - {name: held, in: query, description: Only those under a legal hold., schema: {type: boolean}}
      responses:
        "200":
          description: A page of users.
          content:
            application/json:
              schema: {allOf: [*page], properties: {data: {type: array, items: {$ref: "#/components/schemas/User"}}}}
        default: *error
  /ops/v1/users/{user_id}:
    parameters: [*user]
    get:
      <<: *users
      operationId: getUser
      summary: Count what is held on a user
      responses:
        "200":
          description: The user.
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/User"}]
                required: [sessions, turns, memories]
                properties: {sessions: {type: integer}, turns: {type: integer}, memories: {type: integer}}
        default: *error
    delete:
      <<: *users
      operationId: eraseUser
      summary: Erase a user
      description: All that "delete my account" needs. A 404 `not_found` means that nothing is held on them.
      parameters: [*needed_reason]
      responses: *erased
  /ops/v1/users/{user_id}/export:
    get:
      <<: *users
      operationId: exportUser
      summary: Export all that is held on a user
      parameters: [*user, *reason]
      responses:
        "200": {description: A zip with one JSON file for each session., content: {application/zip: {}}}
        default: *error
  /ops/v1/users/{user_id}/hold:
    parameters: [*user, *needed_reason]
    put: {<<: *users, operationId: placeHold, summary: Place a legal hold, responses: *hold}
    delete: {<<: *users, operationId: releaseHold, summary: Release a legal hold, responses: *hold}
  /ops/v1/users/{user_id}/suspension:
    parameters: [*user, *reason]
    put: {<<: *users, operationId: suspendUser, summary: Suspend a user, responses: *suspension}
    delete: {<<: *users, operationId: unsuspendUser, summary: End a user's suspension, responses: *suspension}
  /ops/v1/users/{user_id}/sessions:
    get:
      <<: *users
      operationId: listSessions
      summary: List a user's sessions, oldest first
      parameters: [*user, *limit, *after]
      responses:
        "200":
          description: A page of sessions, without their content.
          content:
            application/json:
              schema: {allOf: [*page], properties: {data: {type: array, items: {$ref: "#/components/schemas/Session"}}}}
        default: *error
  /ops/v1/users/{user_id}/sessions/{session_id}:
    delete:
      <<: *users
      operationId: eraseSession
      summary: Erase one session
      parameters: [*user, {name: session_id, in: path, required: true, schema: {type: integer, minimum: 1}}, *needed_reason]
      responses: *erased
  /ops/v1/erasures/{erasure_id}:
    get:
      <<: *users
      operationId: getErasure
      summary: Retrieve the receipt of an erasure
      parameters: [{name: erasure_id, in: path, required: true, schema: {type: string}}]
      responses: {"200": {description: The receipt., content: *receipt}, default: *error}
  /ops/v1/policy:
    get: {<<: *tenant, operationId: getPolicy, summary: Retrieve the policy, responses: *policy}
    patch:
      <<: *tenant
      operationId: changePolicy
      summary: Change the policy, or suspend the tenant
      description: A key that is left out stays as it is. `null` lifts a limit.
      parameters: [*reason]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Policy"}
            example: {retention_days: 90, user_turns_per_minute: 30}
      responses: *policy
  /ops/v1/agents/{agent}/suspension:
    parameters: [{name: agent, in: path, required: true, schema: {$ref: "#/components/schemas/AgentName"}}, *reason]
    put: {<<: *tenant, operationId: suspendAgent, summary: Suspend an agent, responses: *suspension}
    delete: {<<: *tenant, operationId: unsuspendAgent, summary: End an agent's suspension, responses: *suspension}
  /ops/v1/tenant:
    delete:
      <<: *tenant
      operationId: eraseTenant
      summary: Erase the tenant
      description: With all of its users and keys, this one included.
      parameters:
        - {name: confirm, in: query, required: true, description: The tenant's name., schema: {type: string}}
        - *needed_reason
      responses: *erased
  /ops/v1/audit:
    get:
      <<: *audit
      operationId: listAuditEntries
      summary: List the tenant's entries, oldest first
      parameters: [*limit, *after, *by_action, *by_user]
      responses:
        "200":
          description: A page of entries.
          content:
            application/json:
              schema: {allOf: [*page], properties: {data: {type: array, items: {$ref: "#/components/schemas/AuditEntry"}}}}
        default: *error
  /ops/v1/audit/export:
    get:
      <<: *audit
      operationId: exportAuditEntries
      summary: Export the tenant's entries
      parameters: [{name: format, in: query, schema: {type: string, enum: [jsonl, csv], default: jsonl}}, *by_action, *by_user]
      responses:
        "200": {description: One entry a line., content: {application/jsonl: {}, text/csv: {}}}
        default: *error
  /ops/v1/audit/verify:
    get:
      <<: *audit
      operationId: verifyAuditLog
      summary: Check the chain
      description: All tenants share one chain, and this checks all of it.
      parameters:
        - name: head
          in: query
          description: An earlier `head`, to detect a cut-off tail.
          schema: {type: string, pattern: "^[0-9]{1,18}:[0-9a-f]{72}$"}
      responses:
        "200":
          description: The verdict. `entries` and `head` tell how far the chain is sound.
          content:
            application/json:
              schema:
                type: object
                required: [intact, entries, head, problem, gaps]
                properties:
                  intact: {type: boolean}
                  entries: {type: integer}
                  head: {type: string}
                  problem: {type: string}
                  gaps:
                    description: The first and last number of each run of entries that a restore lost.
                    type: array
                    items: {type: array, items: {type: integer}}
        default: *error

components:
  schemas:
    AgentName: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"}
    User:
      type: object
      required: [id, object, subject, created_at, suspended, held_since, erasing]
      properties:
        id: {type: string}
        object: {const: user}
        subject: {type: integer, description: The number under which audit entries and receipts name this user.}
        created_at: *time
        suspended: {type: boolean}
        held_since: *maybe_time
        erasing: {type: boolean}
    Session:
      type: object
      required: [id, object, agent, kind, key, created_at, active_at, deleted_at]
      properties:
        id: {type: integer}
        object: {const: session}
        agent: {type: string}
        kind: {enum: [conversation, chain]}
        key: {type: string, description: "The conversation's id, or the partition of a chain's response ids."}
        created_at: *time
        active_at: *time
        deleted_at: {<<: *maybe_time, description: Set on one that its user has deleted and a hold keeps.}
    Hold:
      type: object
      required: [object, held, changed]
      properties: {object: {const: hold}, held: {type: boolean}, changed: {type: boolean}}
    Suspension:
      type: object
      required: [object, suspended, changed]
      properties: {object: {const: suspension}, suspended: {type: boolean}, changed: {type: boolean}}
    Erasure:
      type: object
      required: [id, object, status, scope, tenant, subject, session, actor, audit_entry, deleted, requested_at, finished_at]
      properties:
        id: {type: string}
        object: {const: erasure}
        status: {enum: [completed, pending]}
        scope: {enum: [user, session, tenant]}
        tenant: {type: string}
        subject: {type: [integer, "null"]}
        session: {type: [integer, "null"]}
        actor: {type: string}
        audit_entry: {type: integer}
        deleted: {type: object, description: Rows by kind., additionalProperties: {type: integer}}
        requested_at: *time
        finished_at: *maybe_time
    Policy:
      type: object
      additionalProperties: false
      properties:
        suspended: {type: boolean}
        suspended_agents: {type: array, items: {$ref: "#/components/schemas/AgentName"}}
        retention_days: {<<: *a_limit, description: Delete a session once it has been idle for this long.}
        resumable_turns: {<<: *a_limit, description: Only this many of a session's newest turns can be continued.}
        turns_per_minute: *a_limit
        concurrent_turns: *a_limit
        tokens_per_day: *a_limit
        user_turns_per_minute: *a_limit
        user_concurrent_turns: *a_limit
        user_tokens_per_day: *a_limit
    AuditEntry:
      type: object
      required: [id, at, action, actor, tenant, subject, details, reason, reason_digest, mac]
      properties:
        id: {type: integer}
        at: *time
        action: {type: string}
        actor: {type: string}
        tenant: {type: string}
        subject: {type: [integer, "null"]}
        details: {type: object}
        reason: {type: [string, "null"], description: "`null` once it has been erased."}
        reason_digest: {type: string}
        mac: {type: string}
