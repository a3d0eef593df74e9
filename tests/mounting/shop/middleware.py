def visitor(get_response):
    """Uses a name that the host could mistake for its own."""

    def middleware(request):
        request.identity = "a visitor"
        return get_response(request)

    return middleware
